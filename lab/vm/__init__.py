"""Nodes with a kernel of their own, under QEMU's software emulation. docs/lab-kernel.md is the manual."""
