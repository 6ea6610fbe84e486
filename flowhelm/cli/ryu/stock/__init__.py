"""Stand-ins for the modules of `ryu.app` that os-ken dropped."""
