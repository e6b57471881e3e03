//! TLS and basic authentication, from the file that Prometheus exporters share the format of.

use crate::daemon::config::read_text;
use crate::daemon::{cryptography, lock};
use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;
use serde::Deserialize;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, version};

const MAX_REMEMBERED: usize = 64;

#[derive(Default)]
pub struct Security {
    pub(super) tls: Option<TlsAcceptor>,
    /// Each user's bcrypt hash.
    users: BTreeMap<String, String>,
    /// Headers that have passed, since bcrypt is slow on purpose.
    admitted: Mutex<HashSet<HeaderValue>>,
    /// Serialises password checks. A check that waits here is cancelled with its connection.
    checking: tokio::sync::Mutex<()>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    tls_server_config: Option<Tls>,
    #[serde(default)]
    basic_auth_users: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tls {
    cert_file: PathBuf,
    key_file: PathBuf,
    client_auth_type: Option<ClientAuth>,
    client_ca_file: Option<PathBuf>,
    min_version: Option<Version>,
}

#[derive(Deserialize)]
enum ClientAuth {
    NoClientCert,
    RequireAndVerifyClientCert,
}

#[derive(Deserialize)]
enum Version {
    #[serde(rename = "TLS12")]
    Twelve,
    #[serde(rename = "TLS13")]
    Thirteen,
}

impl Security {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        Self::read(path)
            .with_context(|| format!("cannot use the web configuration {}", path.display()))
    }

    fn read(path: &Path) -> Result<Self> {
        let file: File = serde_yaml_ng::from_str(&read_text(path)?)
            .map_err(|error| anyhow!("{error}; see docs/security.md"))?;
        for (user, hash) in &file.basic_auth_users {
            ensure!(
                hash.parse::<bcrypt::HashParts>().is_ok(),
                "the password of {user} is not a bcrypt hash; make one with `htpasswd -nB {user}`"
            );
        }
        let folder = path.parent().unwrap_or(path);
        let tls = file.tls_server_config.map(|tls| tls.acceptor(folder)).transpose()?;
        Ok(Self { tls, users: file.basic_auth_users, ..Self::default() })
    }

    pub(super) async fn admits(&self, header: Option<&HeaderValue>) -> bool {
        let Some(any_hash) = self.users.values().next() else { return true };
        let Some(header) = header else { return false };
        if lock(&self.admitted).contains(header) {
            return true;
        }
        let Some((user, password)) = credentials(header) else { return false };
        // An unknown user takes as long to refuse as a wrong password.
        let hash = self.users.get(&user).unwrap_or(any_hash).clone();
        let _turn = self.checking.lock().await;
        let check = tokio::task::spawn_blocking(move || bcrypt::verify(password, &hash));
        let passed = matches!(check.await, Ok(Ok(true))) && self.users.contains_key(&user);
        let mut admitted = lock(&self.admitted);
        if passed && admitted.len() < MAX_REMEMBERED {
            admitted.insert(header.clone());
        }
        passed
    }
}

impl Tls {
    /// Relative paths start at `folder`.
    fn acceptor(self, folder: &Path) -> Result<TlsAcceptor> {
        let versions: &[_] = match self.min_version {
            Some(Version::Thirteen) => &[&version::TLS13],
            Some(Version::Twelve) | None => &[&version::TLS13, &version::TLS12],
        };
        let provider = cryptography();
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)?;
        let builder = match (self.client_auth_type, self.client_ca_file) {
            (Some(ClientAuth::RequireAndVerifyClientCert), Some(file)) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(&folder.join(file))?);
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider)
                        .build()?;
                builder.with_client_cert_verifier(verifier)
            }
            (Some(ClientAuth::NoClientCert) | None, None) => builder.with_no_client_auth(),
            _ => bail!(
                "client_ca_file and `client_auth_type: RequireAndVerifyClientCert` go together; \
                 give both or neither"
            ),
        };
        let key = folder.join(self.key_file);
        let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable(&key, error))?;
        let config =
            builder.with_single_cert(certificates(&folder.join(self.cert_file))?, key).map_err(
                |error| anyhow!("{error}; give a certificate and the key that belongs to it"),
            )?;
        Ok(Arc::new(config).into())
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot read {}: {error}; name a PEM file", path.display())
}

fn credentials(header: &HeaderValue) -> Option<(String, String)> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (user, password) = decoded.split_once(':')?;
    scheme.eq_ignore_ascii_case("basic").then(|| (user.into(), password.into()))
}

#[test]
fn fuzz_web_configuration_and_logins() {
    let hash = "$2b$04$ZP7fHWUIxrp2VdFz4NIFhuxoUZ8K/dV0FQoi9GvOjw/RM2mrJyA/m";
    let users = format!("basic_auth_users:\n  prometheus: '{hash}'\n");
    let file = tempfile::NamedTempFile::new().unwrap();
    crate::fuzz::text(500, &[&users, "Basic cHJvbWV0aGV1czpzZWNyZXQ="], |text| {
        std::fs::write(&file, text).unwrap();
        let login = HeaderValue::from_str(text).ok().and_then(|header| credentials(&header));
        Security::read(file.path()).is_ok() | login.is_some()
    });
}
