"""The maths alone: kernels over arrays, with no storage or network."""
