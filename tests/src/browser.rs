//! Headless Chromium, driven through WebDriver, on a private network.

use serde_json::{Value, json};
use xshell::cmd;

use crate::{Lab, Namespace, Process};

const FLAGS: &str = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --disable-dev-shm-usage";

pub struct Browser<'lab> {
    lab: &'lab Lab,
    session: String,
    _driver: Process,
    namespace: Namespace<'lab>,
}

impl<'lab> Browser<'lab> {
    pub fn start(lab: &'lab Lab) -> Self {
        let namespace = Namespace::with_own_pids(lab);
        let home = lab.create_folder("browser");
        let driver = lab.start(
            namespace.command("chromedriver --port=9515").env("HOME", &home).env("TMPDIR", &home),
        );
        driver.wait_for_line("started successfully");
        let mut browser = Self { lab, session: String::new(), _driver: driver, namespace };
        let options = json!({"goog:chromeOptions": {"args": Vec::from_iter(FLAGS.split_whitespace())}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": options}}));
        browser.session = format!("/{}/", session["sessionId"].as_str().unwrap());
        browser.set_width(1100);
        browser
    }

    #[track_caller]
    fn post(&self, command: &str, body: Value) -> Value {
        let url = format!("http://127.0.0.1:9515/session{}{command}", self.session);
        let reply =
            self.lab.run(self.namespace.command("curl -sS -d").args([body.to_string(), url]));
        let value = serde_json::from_str::<Value>(&reply).unwrap()["value"].take();
        assert!(value.get("error").is_none(), "{command}: {value}");
        value
    }

    /// A command of Chrome's own protocol.
    pub fn emulate(&self, command: &str, parameters: Value) -> Value {
        self.post("goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    pub fn set_width(&self, width: u32) {
        let metrics =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.emulate("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// A file in the lab's folder. It must load without any complaint, such as about its policy.
    #[track_caller]
    pub fn open(&self, file: &str) {
        self.post("url", json!({"url": "about:blank"}));
        self.post("url", json!({"url": format!("file://{}", self.lab.path(file).display())}));
        assert_eq!(self.post("se/log", json!({"type": "browser"})), json!([]));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let outcome = self
            .emulate("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(outcome.get("exceptionDetails").is_none(), "{outcome}");
        outcome["result"]["value"].clone()
    }

    /// What can be seen of the elements that a selector matches.
    pub fn text(&self, selector: &str) -> String {
        let all = format!(
            "[...document.querySelectorAll('{selector}')].filter(it => it.checkVisibility())"
        );
        self.evaluate(&format!("{all}.map(it => it.innerText ?? it.textContent).join('\\n')"))
            .as_str()
            .unwrap()
            .into()
    }

    pub fn count(&self, selector: &str) -> u64 {
        let visible = format!(
            "[...document.querySelectorAll('{selector}')].filter(it => it.checkVisibility()).length"
        );
        self.evaluate(&visible).as_u64().unwrap()
    }

    pub fn click(&self, selector: &str) {
        let element = self.post("element", json!({"using": "css selector", "value": selector}));
        let id = element.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("element/{id}/click"), json!({}));
    }

    /// WebDriver has characters of its own for keys such as Tab.
    pub fn press(&self, keys: &str) {
        let actions = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        self.post(
            "actions",
            json!({"actions": [{"type": "key", "id": "keys", "actions": Vec::from_iter(actions)}]}),
        );
    }

    /// Saves the whole page as a picture, if `SCREENSHOTS` names a folder.
    pub fn screenshot(&self, name: &str) {
        let Ok(folder) = std::env::var("SCREENSHOTS") else { return };
        let size =
            self.evaluate("[innerWidth, Math.min(document.documentElement.scrollHeight, 1800)]");
        let clip = json!({"x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1});
        let picture = self.emulate(
            "Page.captureScreenshot",
            json!({"captureBeyondViewport": true, "clip": clip}),
        );
        self.lab.sh.write_file("picture", picture["data"].as_str().unwrap()).unwrap();
        self.lab
            .run(cmd!(self.lab.sh, "sh -c").arg(format!("base64 -d picture >{folder}/{name}.png")));
    }
}
