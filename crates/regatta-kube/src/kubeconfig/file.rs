//! Reads one kubeconfig file so that it means what it means to kubectl.

use std::error::Error;
use std::fs;
use std::path::{MAIN_SEPARATOR, Path};

use kube_client::config::{AuthInfo, Cluster, Kubeconfig};
use secrecy::{ExposeSecret, SecretString};

pub fn read(file: &Path) -> Result<Kubeconfig, Box<dyn Error>> {
    parse(&fs::read(file)?, file.parent().unwrap_or(file))
}

fn parse(bytes: &[u8], folder: &Path) -> Result<Kubeconfig, Box<dyn Error>> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(format!("the text is not valid {}", encoding.name()).into());
    }
    let mut all = Kubeconfig::from_yaml(&text)?;
    unset_if_empty(&mut all.current_context);
    for cluster in all.clusters.iter_mut().flat_map(|it| &mut it.cluster) {
        tidy_cluster(cluster, folder);
    }
    for user in all.auth_infos.iter_mut().flat_map(|it| &mut it.auth_info) {
        tidy_user(user, folder);
    }
    Ok(all)
}

fn tidy_cluster(cluster: &mut Cluster, folder: &Path) {
    unset_if_empty(&mut cluster.server);
    if let Some(server) = cluster.server.as_mut().filter(|it| !it.contains("://")) {
        server.insert_str(0, "http://");
    }
    unset_if_empty(&mut cluster.tls_server_name);
    resolve(&mut cluster.certificate_authority, folder);
    cluster.certificate_authority_data = unwrapped(cluster.certificate_authority_data.as_deref());
}

fn tidy_user(user: &mut AuthInfo, folder: &Path) {
    user.token.take_if(|it| it.expose_secret().is_empty());
    unset_if_empty(&mut user.username);
    unset_if_empty(&mut user.impersonate);
    unset_if_empty(&mut user.impersonate_uid);
    resolve(&mut user.token_file, folder);
    resolve(&mut user.client_certificate, folder);
    resolve(&mut user.client_key, folder);
    user.client_certificate_data = unwrapped(user.client_certificate_data.as_deref());
    let key = user
        .client_key_data
        .as_ref()
        .map(ExposeSecret::expose_secret);
    user.client_key_data = unwrapped(key).map(SecretString::from);
    // A bare name is looked for in `PATH`.
    if let Some(plugin) = &mut user.exec
        && (plugin.command.as_ref()).is_some_and(|command| command.contains(MAIN_SEPARATOR))
    {
        resolve(&mut plugin.command, folder);
    }
}

/// Go cannot tell an empty text from none.
fn unset_if_empty(field: &mut Option<String>) {
    field.take_if(|text| text.is_empty());
}

fn resolve(field: &mut Option<String>, folder: &Path) {
    unset_if_empty(field);
    if let Some(path) = field {
        *path = folder.join(&path).to_string_lossy().into_owned();
    }
}

/// Base64 without its line breaks, which Go passes over.
fn unwrapped(data: Option<&str>) -> Option<String> {
    Some(data?.split_whitespace().collect()).filter(|data: &String| !data.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_are_taken_from_the_folder_of_the_file_and_bare_commands_are_not() {
        let text = "users:
          - {name: a, user: {tokenFile: token, client-key: /keys/a, exec: {command: bin/login}}}
          - {name: b, user: {tokenFile: '', exec: {command: aws}}}";
        let users = json!(
            parse(text.as_bytes(), Path::new("/kube"))
                .unwrap()
                .auth_infos
        );
        let (a, b) = (&users[0]["user"], &users[1]["user"]);
        assert_eq!(a["tokenFile"], "/kube/token");
        assert_eq!(a["client-key"], "/keys/a");
        assert_eq!(a["exec"]["command"], "/kube/bin/login");
        assert_eq!(b["exec"]["command"], "aws");
        assert!(b["tokenFile"].is_null());
    }

    #[test]
    fn a_server_without_a_scheme_is_plain_http() {
        let text = "clusters: [{name: a, cluster: {server: 'localhost:8001'}}]";
        let clusters = json!(parse(text.as_bytes(), Path::new("")).unwrap().clusters);
        assert_eq!(clusters[0]["cluster"]["server"], "http://localhost:8001");
    }

    #[test]
    fn utf16_is_read_and_half_a_character_is_an_error() {
        let text = "\u{feff}current-context: büro\r\n".encode_utf16();
        let mut bytes: Vec<u8> = text.flat_map(u16::to_le_bytes).collect();
        let read = parse(&bytes, Path::new("")).unwrap();
        assert_eq!(read.current_context.unwrap(), "büro");
        bytes.push(b'\n');
        let error = parse(&bytes, Path::new("")).unwrap_err();
        assert_eq!(error.to_string(), "the text is not valid UTF-16LE");
    }
}
