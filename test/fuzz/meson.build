# Fuzz targets for everything that parses a peer's or a user's bytes.
