"""Programs that hold for any batch size and any lengths. docs/architecture.md explains how."""
