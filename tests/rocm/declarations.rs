//! Our declarations of ROCm's functions, constants and structs, against the published bindings and the libraries.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use syn::parse::{ParseStream, Parser};
use syn::{Expr, FnArg, ForeignItem, Item, Lit, ReturnType, Signature, Type};

use crate::rocm;

/// What a Rust file declares.
#[derive(Default)]
struct Declarations {
    functions: BTreeMap<String, Signature>,
    constants: BTreeMap<String, u64>,
    aliases: BTreeMap<String, Type>,
    structs: BTreeMap<String, Vec<(String, Type)>>,
}

fn number(expression: &Expr) -> Option<u64> {
    let Expr::Lit(literal) = expression else { return None };
    let Lit::Int(integer) = &literal.lit else { return None };
    integer.base10_parse().ok()
}

/// The body of our `functions!`.
fn function_table(input: ParseStream) -> syn::Result<Vec<Signature>> {
    input.call(syn::Attribute::parse_outer)?;
    let (_, _, _): (syn::Visibility, syn::Token![struct], syn::Ident) =
        (input.parse()?, input.parse()?, input.parse()?);
    let body;
    syn::braced!(body in input);
    Ok(body.parse_terminated(<Signature as syn::parse::Parse>::parse, syn::Token![;])?.into_iter().collect())
}

impl Declarations {
    fn read(&mut self, path: &Path, prefix: &str) {
        for item in syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap().items {
            let mut functions = Vec::new();
            match item {
                Item::Macro(item) if item.mac.path.is_ident("functions") => {
                    functions = function_table.parse2(item.mac.tokens).unwrap()
                }
                Item::ForeignMod(block) => {
                    let signature = |item| if let ForeignItem::Fn(function) = item { Some(function.sig) } else { None };
                    functions = block.items.into_iter().filter_map(signature).collect();
                }
                Item::Const(item) => {
                    self.constants.extend(number(&item.expr).map(|value| (item.ident.to_string(), value)))
                }
                Item::Type(item) => _ = self.aliases.insert(item.ident.to_string(), *item.ty),
                Item::Enum(item) => {
                    let value =
                        |own: &syn::Variant| Some((own.ident.to_string(), number(&own.discriminant.as_ref()?.1)?));
                    self.constants.extend(item.variants.iter().filter_map(value));
                    self.aliases.insert(item.ident.to_string(), syn::parse_quote!(c_uint));
                }
                Item::Struct(item) => {
                    let fields = item.fields.into_iter().filter_map(|field| Some((field.ident?.to_string(), field.ty)));
                    self.structs.insert(item.ident.to_string(), fields.collect());
                }
                _ => {}
            }
            self.functions
                .extend(functions.into_iter().map(|function| (format!("{prefix}{}", function.ident), function)));
        }
    }

    fn of(path: &Path) -> Self {
        let mut declarations = Self::default();
        declarations.read(path, "");
        declarations
    }

    fn ours() -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/gpu");
        let mut ours = Self::of(&source.join("hip/api.rs"));
        ours.read(&source.join("rtc.rs"), "hiprtc");
        // The image is read with the log's signatures.
        for suffix in ["", "Size"] {
            ours.functions.insert(
                format!("hiprtcGetCode{suffix}"),
                ours.functions[&format!("hiprtcGetProgramLog{suffix}")].clone(),
            );
        }
        ours
    }

    /// A type as the ABI sees it, and its layout. A pointer to an opaque struct is a pointer to void.
    fn describe(&self, ty: &Type) -> (String, Layout) {
        let name = match ty {
            Type::Ptr(pointer) => return (format!("*{}", self.describe(&pointer.elem).0), Layout::new::<usize>()),
            Type::Array(array) => {
                let ((element, layout), len) = (self.describe(&array.elem), number(&array.len).unwrap() as usize);
                return (
                    format!("[{element}; {len}]"),
                    Layout::from_size_align(layout.size() * len, layout.align()).unwrap(),
                );
            }
            Type::Path(path) => {
                let last = path.path.segments.last().unwrap();
                // bindgen wraps the bytes of bit fields in a generic struct.
                if let syn::PathArguments::AngleBracketed(generics) = &last.arguments
                    && let Some(syn::GenericArgument::Type(inner)) = generics.args.first()
                {
                    return self.describe(inner);
                }
                last.ident.to_string()
            }
            _ => panic!("an unexpected kind of type"),
        };
        match name.as_str() {
            "c_void" => ("void".to_owned(), Layout::new::<()>()),
            "c_char" | "u8" => ("byte".to_owned(), Layout::new::<u8>()),
            "c_int" | "c_uint" | "u32" => ("int32".to_owned(), Layout::new::<u32>()),
            "f32" => ("float".to_owned(), Layout::new::<f32>()),
            "f64" => ("double".to_owned(), Layout::new::<f64>()),
            "usize" | "u64" | "i64" | "c_longlong" => ("int64".to_owned(), Layout::new::<u64>()),
            alias if self.aliases.contains_key(alias) => self.describe(&self.aliases[alias]),
            _ => match self.fields(&name).1 {
                layout if layout.size() == 0 => ("void".to_owned(), layout),
                layout => (format!("a struct of {} bytes", layout.size()), layout),
            },
        }
    }

    /// Each field's offset and type, by C's rules, and the struct's layout.
    fn fields(&self, name: &str) -> (BTreeMap<String, (usize, String)>, Layout) {
        let (mut fields, mut layout) = (BTreeMap::new(), Layout::new::<()>());
        for (field, ty) in self.structs.get(name).unwrap_or_else(|| panic!("{name} is not declared")) {
            let (description, part) = self.describe(ty);
            let (extended, offset) = layout.extend(part).unwrap();
            layout = extended;
            fields.insert(field.clone(), (offset, description));
        }
        (fields, layout.pad_to_align())
    }

    fn signature(&self, name: &str) -> Vec<String> {
        let signature = self.functions.get(name).unwrap_or_else(|| panic!("{name} is not declared"));
        let arguments = signature
            .inputs
            .iter()
            .filter_map(|input| if let FnArg::Typed(typed) = input { Some(&*typed.ty) } else { None });
        let result = if let ReturnType::Type(_, ty) = &signature.output { Some(&**ty) } else { None };
        arguments.chain(result).map(|ty| self.describe(ty).0).collect()
    }
}

/// The sources of a crate that Cargo.toml lists for no target, so that it is downloaded but never built.
fn published(package: &str) -> PathBuf {
    let output = Command::new(env!("CARGO")).args(["metadata", "--locked", "--format-version=1"]).output().unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).expect("cargo metadata works");
    let package = metadata["packages"].as_array().unwrap().iter().find(|other| other["name"] == package).unwrap();
    Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src")
}

#[test]
fn they_match_cubecl_hip_sys_for_every_release_of_rocm_6_and_7() {
    let (ours, mut majors) = (Declarations::ours(), Vec::new());
    assert!(ours.functions.len() > 25 && ours.constants.len() > 5);
    for path in
        std::fs::read_dir(published("cubecl-hip-sys").join("bindings")).unwrap().map(|entry| entry.unwrap().path())
    {
        let theirs = Declarations::of(&path);
        let Some(&major) = theirs.constants.get("HIP_VERSION_MAJOR") else { continue };
        majors.push(major);
        for name in ours.functions.keys() {
            assert_eq!(ours.signature(name), theirs.signature(name), "{name} in {path:?}");
        }
        for (name, value) in &ours.constants {
            // bindgen puts the enum's name in front.
            let found =
                theirs.constants.iter().find(|(other, _)| *other == name || other.ends_with(&format!("_{name}")));
            assert_eq!(found.map(|(_, value)| value), Some(value), "{name} in {path:?}");
        }
        for name in ours.structs.keys().filter(|name| name.starts_with("hip")) {
            let ((our_fields, our_layout), (their_fields, their_layout)) = (ours.fields(name), theirs.fields(name));
            assert_eq!(our_layout, their_layout, "{name} in {path:?}");
            for (field, place) in our_fields.iter().filter(|(field, _)| !field.starts_with('_')) {
                assert_eq!(Some(place), their_fields.get(field), "{name}.{field} in {path:?}");
            }
        }
    }
    assert!(majors.contains(&6) && majors.contains(&7));
}

#[test]
fn they_match_hip_sys_where_it_has_the_function() {
    let (ours, theirs) = (Declarations::ours(), Declarations::of(&published("hip-runtime-sys").join("bindings.rs")));
    let shared: Vec<&String> = ours.functions.keys().filter(|name| theirs.functions.contains_key(*name)).collect();
    assert!(shared.len() > 15, "{shared:?}");
    for name in shared {
        assert_eq!(ours.signature(name), theirs.signature(name), "{name}");
    }
}

/// One of our declarations serves every scalar type, so what a pointer points to is left out.
#[test]
fn those_of_hipblas_match_hipblas_sys() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/gpu");
    let (mut ours, mut theirs) = (
        Declarations::of(&source.join("blas/vendor.rs")),
        Declarations::of(&published("hipblas-sys").join("bindings.rs")),
    );
    ours.read(&source.join("hip/hipblas.rs"), "");
    theirs.aliases.insert("hipStream_t".to_owned(), syn::parse_quote!(*mut c_void));
    assert_eq!((ours.functions.len(), ours.constants.len()), (9, 6));
    ours.constants.iter().for_each(|(name, value)| assert_eq!(theirs.constants.get(name), Some(value), "{name}"));
    assert_eq!(theirs.constants["HIPBLAS_ATOMICS_NOT_ALLOWED"], 0);
    let loosely = |types: Vec<String>| {
        types.into_iter().map(|ty| if ty.starts_with('*') { "*".to_owned() } else { ty }).collect::<Vec<_>>()
    };
    for name in ours.functions.keys() {
        let starts = match name.as_bytes()[0] {
            b'g' => &["S", "D", "C", "Z"][..],
            b'r' => &["Ssy", "Dsy", "Csy", "Zsy", "Che", "Zhe"],
            _ => &[""],
        };
        for full in starts.iter().map(|start| format!("hipblas{start}{name}")) {
            assert_eq!(loosely(ours.signature(name)), loosely(theirs.signature(&full)), "{full}");
        }
    }
}

#[test]
fn they_resolve_in_the_real_libraries() {
    let mut ours = Declarations::ours();
    ours.read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/gpu/hip/hiprtc.rs"), "");
    for name in ours.functions.keys() {
        let (_, file) = [("hiprtc", "hiprtc"), ("hip", "amdhip64"), ("amd_comgr", "amd_comgr")]
            .into_iter()
            .find(|(prefix, _)| name.starts_with(prefix))
            .unwrap();
        // SAFETY: these are AMD's libraries, which stay loaded, and the symbol is only looked up.
        unsafe {
            let library = std::mem::ManuallyDrop::new(
                libloading::Library::new(rocm().join(format!("lib/lib{file}.so"))).unwrap(),
            );
            library.get::<*const ()>(name.as_str()).unwrap();
        }
    }
}

/// No crate publishes these, but the header comes with the library.
#[test]
fn those_of_comgr_match_its_header() {
    let ours = Declarations::of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/gpu/hip/hiprtc.rs"));
    let mut source = "#include <amd_comgr/amd_comgr.h>\nstatic_assert(sizeof(amd_comgr_status_t) == 4);\n".to_owned();
    for name in ours.functions.keys() {
        let in_cxx = |ty: &String| {
            ty.replace("*byte", "const char *")
                .replace("*a struct of 8 bytes", "Node *")
                .replace("a struct of 8 bytes", "Node")
        };
        let types: Vec<String> = ours.signature(name).iter().map(in_cxx).collect();
        assert_eq!(types.last().unwrap(), "int32");
        source += &format!("amd_comgr_status_t (*check_{name})({}) = {name};\n", types[..types.len() - 1].join(", "));
    }
    let file = tempfile::Builder::new().suffix(".cpp").tempfile().unwrap();
    std::fs::write(&file, source + "static_assert(sizeof(Node) == 8);\n").unwrap();
    let mut compiler = Command::new("g++");
    compiler
        .args(["-fsyntax-only", "-DNode=amd_comgr_metadata_node_t", "-idirafter"])
        .arg(rocm().join("include"))
        .arg(file.path());
    assert!(compiler.status().unwrap().success());
}
