target_sources(ferrule_static PRIVATE backend.c)
