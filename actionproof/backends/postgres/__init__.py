"""The PostgreSQL backend: a scratch database that any client can connect to, with triggers that log its writes."""
