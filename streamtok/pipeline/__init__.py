"""The budget, the resume decision, the worker pool and the run loop."""
