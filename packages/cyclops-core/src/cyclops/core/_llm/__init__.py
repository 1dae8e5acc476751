"""Model calls: one request builder and one chunk assembler, over two transports."""
