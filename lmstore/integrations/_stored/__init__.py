"""How the adapters lay out their data. Nothing here imports a framework, which takes seconds."""
