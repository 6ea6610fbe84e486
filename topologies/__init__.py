"""Networks as plain data: generators, real backbones and users' files."""
