"""Where jobs run: this machine's cores, or a Dask cluster."""
