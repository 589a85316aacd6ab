"""Fast, exact PCA and nearest neighbours."""
