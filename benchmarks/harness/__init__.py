"""What all benchmarks share: sizes, taking turns, processes, figures and the command line."""
