"""What the user sees and types: output, diffs, Markdown, approvals and forms."""
