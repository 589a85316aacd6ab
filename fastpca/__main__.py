from fastpca.cli import main

main()
