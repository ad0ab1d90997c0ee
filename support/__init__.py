"""All that is not read beside the papers: files, flags, devices, scores and printing."""
