"""hermes-tui. Every Python module here is internal: the public interface is the command line and its JSON."""

__version__ = "0.3.0"
