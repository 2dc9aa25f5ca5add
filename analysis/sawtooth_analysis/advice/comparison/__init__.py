"""One set of tasks against another: by version, by date, or as the arms of a trial."""
