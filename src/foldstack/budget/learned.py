SCRIPTS: dict = {}
