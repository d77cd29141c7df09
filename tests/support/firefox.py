"""The page in Firefox. Playwright drives only its own patched build, so this goes through WebDriver."""

import shutil
from contextlib import contextmanager, suppress

from selenium import webdriver
from selenium.common import exceptions
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from tests.support.apps import until
from tests.support.needs import lacking

REDRAWN = (
    exceptions.NoSuchElementException,
    exceptions.StaleElementReferenceException,
    exceptions.ElementNotInteractableException,
    exceptions.ElementClickInterceptedException,
)


@contextmanager
def firefox(downloads):
    binary, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (binary and driver):
        lacking("Firefox and geckodriver")
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(downloads))
    with webdriver.Firefox(options, webdriver.FirefoxService(driver)) as running:
        running.set_window_size(1280, 810)
        yield running


class FirefoxPage:
    """Each method waits for what it needs."""

    def __init__(self, driver, url):
        self.driver, self.url = driver, url

    def load(self):
        self.driver.get(self.url)
        self.until("#context-badge", lambda badge: badge.is_displayed())
        return self

    def until(self, selector, condition):
        def attempt():
            with suppress(*REDRAWN):
                return condition(self.driver.find_element(By.CSS_SELECTOR, selector))

        return until(attempt)

    def shows(self, text, selector="#chat"):
        self.until(selector, lambda part: text in part.get_property("textContent"))

    def holds(self, value, selector="#message textarea"):
        self.until(selector, lambda field: field.get_property("value") == value)

    def click(self, selector):
        self.until(selector, lambda control: control.click() or True)

    def type(self, *keys, into="#message textarea"):
        self.until(into, lambda field: field.send_keys(*keys) or True)

    def fill(self, text, into="#message textarea"):
        self.type(Keys.CONTROL, "a", into=into)
        self.type(text, into=into)
        self.holds(text, into)

    def send(self, text):
        self.fill(text)
        self.type(Keys.ENTER)
        self.holds("")

    def say(self, text):
        self.send(text)
        self.idle()

    def idle(self):
        self.until("#send", lambda button: button.is_displayed())

    def open(self, panel):
        self.click(f"[role=tab][data-value={panel}]")
        self.until(f"[data-panel={panel}]", bool)

    def choose(self, control, path):
        self.type(str(path), into=f"#{control} input")

    def in_view(self, selector):
        box = "const b = arguments[0].getBoundingClientRect(); return b.top >= 0 && b.bottom <= innerHeight"
        self.until(selector, lambda part: self.driver.execute_script(box, part))
