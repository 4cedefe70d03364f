"""A call, from when it is made until its stream has ended.

A `Call` has one list of attempts, with an `AttemptRecord` for each time that a request reached a
service. The call's `Route`, its charges and `error.sent` are all read from that list. One context
variable holds the current `Scope`, which is a place in a call: the chain opens a new one around
each layer, and an attempt is listed in every scope that it passed through. So a layer sees exactly
the attempts that were made inside it, even while others run beside them.
"""
