"""Services that share one set of planted faults, and the clients that set those faults off."""
