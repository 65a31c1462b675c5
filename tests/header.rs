//! The committed header is what cbindgen makes of the source. `UPDATE_HEADER=1 cargo test --test header` renews it.

use std::path::Path;

#[test]
fn the_header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("src/capi/cbindgen.toml")).unwrap();
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut generated);

    let path = root.join("include/sumfact.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(
        std::fs::read(path).unwrap() == generated,
        "include/sumfact.h is stale; run this test with UPDATE_HEADER=1"
    );
}

#[test]
fn the_header_declares_only_sumfact_names() {
    for line in include_str!("../include/sumfact.h").lines() {
        let name = line.strip_prefix("#define ").or(line.strip_prefix("typedef struct ").filter(|&rest| rest != "{"));
        assert!(
            name.is_none_or(|name| name.starts_with("SUMFACT_") || name.starts_with("sumfact_") && !name.contains('{')),
            "{line}"
        );
    }
}

#[test]
fn every_function_value_and_struct_is_pinned() {
    let pins: Vec<&str> = include_str!("c/abi_pins.c").split(|letter: char| !is_in_name(letter)).collect();
    let code = include_str!("../include/sumfact.h").lines().filter(|line| !line.trim_start().starts_with("//"));
    for name in code.flat_map(|line| line.split(|letter: char| !is_in_name(letter))) {
        let is_pinned = pins.contains(&name) || name.strip_prefix("sumfact_").is_some_and(|rest| pins.contains(&rest));
        assert!(
            is_pinned || name == "SUMFACT_H" || !name.to_lowercase().starts_with("sumfact_"),
            "add {name} to abi_pins.c"
        );
    }
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

#[test]
fn every_function_documents_its_ownership_threads_and_errors() {
    let declarations = include_str!("../include/sumfact.h").split_once("extern \"C\" {").unwrap().1.split("\n\n");
    let functions: Vec<&str> = declarations.filter(|text| text.ends_with(");")).collect();
    assert!(functions.len() > 100);
    for text in functions {
        assert!(["Ownership:", "Threads:", "Errors:"].iter().all(|word| text.contains(word)), "{text}");
    }
}
