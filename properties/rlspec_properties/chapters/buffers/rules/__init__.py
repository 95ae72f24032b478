"""The rules about buffers. Each picks its inputs, drives the buffer, and makes a comparison."""
