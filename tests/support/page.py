"""Using the web UI in a browser."""


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def click(within, name):
    within.get_by_role("button", name=name, exact=True).click()
