"""Takes a subject from a block to audited weights in service, through the admin client."""
