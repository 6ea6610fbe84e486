"""Rate control: policies that pace real sockets, and the fair shares that the controller hints to them."""
