//! Real Prometheus and Alertmanager on their usual ports, with the shipped files and a webhook.

use serde_json::Value;

use crate::{Lab, Namespace, Process, wait_for};

const ALERTMANAGER: &str = "
route: {receiver: hook, group_by: ['...'], group_wait: 0s, group_interval: 1s}
receivers: [{name: hook, webhook_configs: [{url: 'http://127.0.0.1:8000'}]}]
";
const WEBHOOK: &str = "
from http.server import *
class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers['Content-Length'])).decode().strip(), flush=True)
        self.send_response(200)
        self.end_headers()
HTTPServer(('127.0.0.1', 8000), Hook).serve_forever()
";

pub struct Prometheus<'lab> {
    webhook: Process,
    servers: [Process; 2],
    namespace: &'lab Namespace<'lab>,
    lab: &'lab Lab,
}

impl<'lab> Prometheus<'lab> {
    /// The shipped intervals, and the minute that a finding must last, become a second or two.
    pub fn start(lab: &'lab Lab, namespace: &'lab Namespace) -> Self {
        let config = include_str!("../../dashboards/prometheus.yml").replace("15s", "1s");
        let rules = include_str!("../../dashboards/alerts.yml").replace("for: 1m", "for: 2s");
        lab.sh.write_file("prometheus.yml", config).unwrap();
        lab.sh.write_file("alerts.yml", rules).unwrap();
        lab.sh.write_file("alertmanager.yml", ALERTMANAGER).unwrap();
        let servers = [
            "prometheus --config.file=prometheus.yml --storage.tsdb.path=series \
             --web.listen-address=127.0.0.1:9090",
            "prometheus-alertmanager --config.file=alertmanager.yml --storage.path=silences \
             --web.listen-address=127.0.0.1:9093 --cluster.listen-address=",
        ];
        let servers = servers.map(|line| lab.start(namespace.host_command(line)));
        let webhook = lab.start(namespace.host_command("python3 -c").arg(WEBHOOK));
        Self { webhook, servers, namespace, lab }
    }

    /// Every alert that the webhook has been given.
    pub fn alerts(&self) -> Vec<Value> {
        let text = self.webhook.stdout();
        let posts = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        posts.flat_map(|post| post["alerts"].as_array().unwrap().clone()).collect()
    }

    /// `scraped`: it came by way of Prometheus, rather than straight from the daemon.
    #[track_caller]
    pub fn wait_for_alert(&self, name: &str, status: &str, scraped: bool) -> Value {
        let fits = |alert: &Value| {
            let labels = &alert["labels"];
            labels["alertname"] == name
                && alert["status"] == status
                && labels["job"].is_string() == scraped
        };
        wait_for(&format!("{name} {status}"), || {
            let [prometheus, alertmanager] = &self.servers;
            let found = self.alerts().into_iter().find(fits);
            found.ok_or_else(|| format!("{prometheus}{alertmanager}{}", self.webhook))
        })
    }

    /// Waits until a query gives at least one number.
    #[track_caller]
    pub fn wait_for_data(&self, query: &str) {
        wait_for(query, || {
            let curl = self.namespace.host_command("curl -sS 127.0.0.1:9090/api/v1/query");
            let text = self.lab.finish(curl.args(["--data-urlencode", &format!("query={query}")]));
            let answer: Value = serde_json::from_str(&text.stdout).unwrap_or_default();
            let mut series = answer["data"]["result"].as_array().into_iter().flatten();
            series.any(|it| it["value"][1] != "NaN").then_some(()).ok_or(text.to_string())
        });
    }
}
