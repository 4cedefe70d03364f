"""Reading a vendor's reply: framing, readers and the completion builder."""
