"""cyclops tools"""

from cyclops.cli._terminal.output import shortened, write

_DESCRIPTION_WIDTH = 100


def tools() -> None:
    """List the installed packs and their tools."""
    from cyclops.toolkit._addons import installed_groups

    for group, members in installed_groups():
        write(f"{group}\n")
        width = max((len(tool.name) for tool in members), default=0)
        for tool in members:
            summary = shortened(" ".join(tool.description.split()), _DESCRIPTION_WIDTH)
            write(f"  {tool.name:<{width}}  {summary}\n")
