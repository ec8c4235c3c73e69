"""The only importer of the extension: devices, allocation and torch operators."""
