preset: portable
