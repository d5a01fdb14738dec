"""Back ends for devices that run no Python: another program measures, and an importer reads its output."""
