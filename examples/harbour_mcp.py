"""An MCP server for `agent.py`, over stdio. It needs the `mcp` package."""

from base64 import b64decode

from mcp.server.mcpserver import Image, MCPServer

DOT = b64decode("R0lGODlhAQABAIAAAABmzAAAACwAAAAAAQABAAACAkQBADs=")

server = MCPServer("harbour", log_level="CRITICAL")


@server.tool()
def high_tide(port: str, days_ahead: int = 0) -> str:
    """Give the time of high tide at a port."""
    return f"{12 + days_ahead}:10 at {port}"


@server.tool(name="webcam.look")
def webcam(port: str) -> Image:
    """Take a picture of a port."""
    return Image(data=DOT, format="gif")


if __name__ == "__main__":
    server.run()
