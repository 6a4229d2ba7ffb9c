"""The flow from settings to a result, shared by the plugin and the command line."""
