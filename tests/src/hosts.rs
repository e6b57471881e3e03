//! A login node and two compute nodes, joined by a private network and a real `sshd`.

use xshell::cmd;

use crate::{Lab, Namespace, Process, USERS};

/// `n1.cluster` is another name for `n1`, and nothing answers at `n3`.
const ADDRESSES: &str = "127.0.0.1 localhost\n192.0.2.10 head\n192.0.2.1 n1 n1.cluster\n\
                         192.0.2.2 n2\n192.0.2.3 n3\n";

pub struct Hosts<'lab> {
    /// Each node's `sshd`.
    pub servers: [Process; 2],
    /// `n1` and `n2`.
    pub nodes: [Namespace<'lab>; 2],
    pub head: Namespace<'lab>,
}

impl<'lab> Hosts<'lab> {
    pub fn start(lab: &'lab Lab) -> Self {
        let keys = lab.create_folder("keys");
        for (name, id) in [("host", 0), ("root", 0)].into_iter().chain(USERS) {
            let key = keys.join(name);
            lab.sh.remove_path(&key).unwrap();
            lab.run(cmd!(lab.sh, "ssh-keygen -q -t ed25519 -f {key} -N").arg(""));
            std::os::unix::fs::chown(key, Some(id), None).unwrap();
        }
        let keys = keys.display();
        let server = format!(
            "HostKey {keys}/host\nAuthorizedKeysFile {keys}/%u.pub\nStrictModes no\nPidFile none\n"
        );
        lab.sh.write_file("sshd_config", server).unwrap();
        let host_key = lab.sh.read_file("keys/host.pub").unwrap();
        lab.sh.write_file("keys/known", format!("* {host_key}")).unwrap();
        let client = format!("IdentityFile {keys}/%u\nGlobalKnownHostsFile {keys}/known\n");

        let host = |name: &str| {
            let namespace = Namespace::with_own_pids(lab);
            namespace.add_users();
            namespace.replace_file("/etc/hosts", ADDRESSES);
            namespace.replace_file("/etc/ssh/ssh_config", &client);
            let script = format!("hostname {name} && mkdir /run/sshd");
            lab.run(namespace.command("sh -c").arg(script));
            namespace
        };
        let (head, nodes) = (host("head"), ["n1", "n2"].map(host));
        // With this machine's PIDs, by which a link's other namespace is named.
        let ip = |namespace: &Namespace, lines: String| {
            let member = namespace.member().to_string();
            let script = "echo \"$0\" | ip -batch -";
            lab.run(cmd!(lab.sh, "nsenter --target={member} --net sh -c {script} {lines}"));
        };
        ip(&head, "link add eth0 up type bridge\naddress add 192.0.2.10/24 dev eth0".into());
        for (node, number) in nodes.iter().zip(1..) {
            let peer = format!("peer name eth0 netns {}", node.member());
            ip(&head, format!("link add n{number} up master eth0 type veth {peer}"));
            ip(node, format!("link set eth0 up\naddress add 192.0.2.{number}/24 dev eth0"));
        }
        let servers = nodes.each_ref().map(|node| {
            let sshd =
                lab.start(node.command("/usr/sbin/sshd -D -e -f").arg(lab.path("sshd_config")));
            sshd.wait_for_line("Server listening");
            sshd
        });
        Self { servers, nodes, head }
    }
}
