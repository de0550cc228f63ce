"""Checks on a page in Playwright: its layout, and its use by keyboard."""

INJECTION_PAYLOAD = (
    '<img src="http://example.invalid/a.png"><script>alert(1)</script> ![b](//example.invalid)'
)
PHONE_VIEWPORT = {"width": 360, "height": 740}
_MAX_TAB_COUNT = 80
_DESCRIBE_FOCUS = """() => {
  const element = document.activeElement;
  if (element === document.body || getComputedStyle(element).outlineStyle === "none") return "";
  const legend = element.closest("fieldset")?.querySelector("legend");
  return [element, legend, ...element.labels ?? []].map((e) => e?.textContent).join(" ");
}"""
_LIST_OVERFLOWS = """() => [document.documentElement, ...document.querySelectorAll("main *")]
  .filter((e) => e instanceof HTMLElement && e.checkVisibility() && !e.closest(".scroll"))
  .filter((e) => e.clientWidth > 1 && e.scrollWidth > e.clientWidth + 1)
  .map((e) => `${e.tagName}: ${e.textContent.trim().slice(0, 40)}`)"""


def press_tab_to(page, text):
    """Press Tab until a control that has `text` in its name shows the focus ring."""
    for _ in range(_MAX_TAB_COUNT):
        page.keyboard.press("Tab")
        if text in page.evaluate(_DESCRIBE_FOCUS):
            return
    raise AssertionError(f"The keyboard does not reach {text!r}.")


def list_overflowing_elements(page):
    """The elements whose content is cut off or sticks out, except in a scrolling region."""
    return page.evaluate(_LIST_OVERFLOWS)
