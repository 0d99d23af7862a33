"""Drives an explorer in a browser, as a user would."""

from contextlib import contextmanager

from playwright.sync_api import expect

expect.set_options(timeout=20_000)
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


@contextmanager
def opened(browser, path, **options):
    """Open a report. It fails on any request but that for the file, and on any message or dialog."""
    with browser.new_context(offline=True, **{"viewport": {"width": 1280, "height": 1100}, **options}) as context:
        page, requests, complaints = context.new_page(), [], []
        page.set_default_timeout(30_000)
        page.on("request", lambda request: requests.append(request.url))
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda complaint: complaints.append(complaint))
        page.goto(path.as_uri())
        if options.get("java_script_enabled", True):
            page.locator(".explorer .tensor").first.wait_for()
        yield page
        assert {request.partition("#")[0] for request in requests} == {path.as_uri()} and not complaints


class Explorer:
    def __init__(self, within):
        self.root = within.locator(".explorer").first
        self.page = self.root.page
        self.table, self.samples = (self.root.get_by_role("grid", name=name) for name in ("Layers", "Samples"))
        self.graph, self.plot = self.root.get_by_role("tree"), self.root.get_by_role("slider", name="Error plot")
        self.inspector = self.root.locator(".inspector").first

    def grid(self, name):
        return self.root.get_by_role("grid", name=name)

    def column(self, grid, heading):
        """The cells under a heading."""
        at = grid.locator("th").all_text_contents().index(heading)
        return grid.locator(f"tbody td:nth-child({at + 1})").all_text_contents()

    def sample(self, index):
        return self.samples.locator("tbody td:first-child").get_by_text(str(index), exact=True)

    def figure(self, name):
        """A picture with its captions."""
        return self.inspector.locator("figure", has=self.page.get_by_role("img", name=name, exact=True))

    def in_picture(self, name, row, column):
        """The place of a value, on the page."""
        canvas = self.figure(name).locator("canvas")
        canvas.scroll_into_view_if_needed()
        area, (width, height) = canvas.bounding_box(), canvas.evaluate("canvas => [canvas.width, canvas.height]")
        return area["x"] + area["width"] * (column + 0.5) / width, area["y"] + area["height"] * (row + 0.5) / height

    def listed(self):
        return self.table.locator("tbody td.name").all_text_contents()

    def row(self, name):
        return self.table.get_by_text(name, exact=True)

    def box(self, label):
        return self.graph.locator(f"[role=treeitem][aria-label^='{label},']")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True).first

    def plotted_range(self):
        return [float(x) for x in self.plot.get_attribute("data-range").split()]

    def in_plot(self, index):
        """The place of a layer's dot, on the page."""
        self.plot.scroll_into_view_if_needed()
        (low, high), area = self.plotted_range(), self.plot.locator(".u-over").bounding_box()
        return area["x"] + area["width"] * (index - low) / (high - low), area["y"] + 40

    def pixels(self, name):
        """The colours of an image, as rows of red, green and blue."""
        read = """(canvas) => {
          const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
          copy.drawImage(canvas, 0, 0);
          return [...copy.getImageData(0, 0, canvas.width, canvas.height).data];
        }"""
        data = self.inspector.get_by_role("img", name=name, exact=True).evaluate(read)
        return [tuple(data[at : at + 3]) for at in range(0, len(data), 4)]

    def expect_selected(self, name):
        """The plot, the table, the graph and the inspector all show this layer."""
        expect(self.plot).to_have_attribute("aria-valuetext", name)
        expect(self.table.locator("[aria-selected=true] td.name")).to_have_text(name)
        assert self.graph.locator("[aria-selected=true]").get_attribute("aria-label").startswith(f"{name},")
        assert self.inspector.locator("h3 [title]").get_attribute("title") == name
