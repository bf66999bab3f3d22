pumice_embed(schedule families tables)
