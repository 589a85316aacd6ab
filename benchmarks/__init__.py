"""Speed and memory, measured beside the peers. docs/benchmarks.md gives the method."""
