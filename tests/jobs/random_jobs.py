"""Seeded random job files in each model's format, with the slips that users make."""

import json
import string
from dataclasses import dataclass, field

LETTERS = {"protein": "ACDEFGHIKLMNPQRSTVWY", "dna": "ACGT", "rna": "ACGU"}
ODD_LETTERS = {"protein": "XXXUOBZJmk", "dna": "NNXUUIRa", "rna": "NNXTIYa"}
STRAYS = "  \n\n\t**::-.1/\xa0"
USUAL_CODES = {
    "protein": "SEP TPO PTR MSE MLY HYP ALY PCA ACE NH2 NME DAL AIB CRO IAS GLY UNK SEC".split(),
    "nucleic": "PSU 5MC 6MA 5CM 8OG OMG 1MA 6OG 3DR GTP DU DI I U DT N DN".split(),
    "ligand": "ATP ADP NAD SAH NAG BMA MAN GLC FUC GOL HOH MSE ALA SEP DA U UNK N NO CO".split(),
}
IONS = "MG ZN CA NA CL FE MN K CU CO".split()
SMILES = [
    "CCO",
    "CO",
    "CC(=O)Oc1ccccc1C(=O)O",
    "C[C@H](N)C(=O)O",
    "ClC(Cl)Br",
    "c1cc[nH]c1",
    "c1:c:c:c:c:c1",
    r"F/C=C\C#N",
    "[2H]C([2H])([H])O",
    "CC(=O)[O-].[Na+]",
    "[Zn+2]",
    "OP(=O)(O)OC%10CC%10",
    "*CC",
    "*C",
    "CCN ethylamine",
]


@dataclass
class Entity:
    kind: str  # protein, dna, rna, codes, ion or smiles
    ids: list[str]
    text: str = ""
    codes: list[str] = field(default_factory=list)
    changes: list[tuple[int, str]] = field(default_factory=list)


class Generator:
    """`rare_codes` has the keys of USUAL_CODES, and supplies a third of the codes."""

    def __init__(self, rng, rare_codes):
        self.rng = rng
        self.rare_codes = rare_codes

    def chance(self, probability):
        return self.rng.random() < probability

    def code(self, kind):
        if self.chance(0.05):
            kind = self.rng.choice(list(USUAL_CODES))
        return self.rng.choice((self.rare_codes if self.chance(1 / 3) else USUAL_CODES)[kind])

    def sequence(self, kind, strays):
        rng = self.rng
        letters = rng.choices(LETTERS[kind], k=rng.choice([1, 2, 3, 4, 5, 6, 8, 12]))
        if self.chance(0.05):
            return rng.choice([rng.choice("XN") * len(letters), "".join(letters).lower()])
        for alphabet, probability in (ODD_LETTERS[kind], 0.15), (STRAYS, strays):
            while self.chance(probability):
                at = rng.choice([0, len(letters), rng.randint(0, len(letters))])
                letters.insert(at, rng.choice(alphabet))
        return "".join(letters)

    def polymer(self, kind, ids, earlier, strays):
        rng = self.rng
        twins = [entity.text for entity in earlier if entity.kind == kind]
        text = rng.choice(twins) if twins and self.chance(0.5) else self.sequence(kind, strays)
        entity = Entity(kind, ids, text)
        while self.chance(0.45):
            position = rng.choice([1, len(text), rng.randint(1, len(text))])
            if self.chance(0.04):
                position = rng.choice([0, -1, len(text) + 1])
            entity.changes.append((position, self.code(kind if kind == "protein" else "nucleic")))
        return entity

    def entities(self, strays):
        rng = self.rng
        names = iter(string.ascii_uppercase)
        entities = []
        for _ in range(rng.randint(1, 4)):
            ids = [next(names) for _ in range(rng.choice([1, 1, 1, 2, 3]))]
            if entities and self.chance(0.03):
                ids[0] = "A"
            kind = rng.choice(["protein"] * 4 + ["dna", "rna", "codes", "codes", "ion", "smiles"])
            if kind in LETTERS:
                entities.append(self.polymer(kind, ids, entities, strays))
            elif kind == "smiles":
                entities.append(Entity(kind, ids, rng.choice(SMILES)))
            elif kind == "ion":
                entities.append(Entity(kind, ids, codes=[rng.choice(IONS)]))
            else:
                codes = [self.code("ligand") for _ in range(2 if self.chance(0.1) else 1)]
                entities.append(Entity(kind, ids, codes=codes))
        return entities

    def ids(self, entity):
        if self.chance(0.03):
            return ",".join(entity.ids)
        return entity.ids[0] if len(entity.ids) == 1 and self.chance(0.5) else entity.ids

    def openfold3(self):
        chains = []
        for entity in self.entities(strays=0.25):
            polymer = entity.kind in LETTERS
            chain = {"molecule_type": entity.kind if polymer else "ligand"}
            chain["chain_ids"] = self.ids(entity)
            if polymer:
                chain["sequence"] = entity.text
            if entity.changes:
                chain["non_canonical_residues"] = dict(entity.changes)
            if entity.kind == "smiles" or self.chance(0.03):
                chain["smiles"] = self.rng.choice(SMILES)
            if entity.codes or self.chance(0.03):
                chain["ccd_codes"] = entity.codes[:1] or "ATP"
            chains.append(chain)
        return ".json", compact({"queries": {"job": {"chains": chains}}})

    def yaml_scalar(self, text):
        """The text in one of YAML's styles. Some styles change it, as they do for users."""
        cut = self.rng.randint(1, len(text))
        lines = "\n      ".join(filter(None, [text[:cut], text[cut:]]))
        if not text.isalpha():
            return json.dumps(text, ensure_ascii=False)
        styles = [text] * 6 + [lines, f"'{lines}'", f"{text}\xa0", f"{text}  # note"]
        blocks = [f"{mark}\n      {lines}" for mark in ("|", "|-", ">", ">-")]
        return self.rng.choice([*styles, *blocks, f"|+\n      {lines}\n"])

    def boltz_yaml(self):
        lines = ["sequences:"]
        for entity in self.entities(strays=0.2):
            lines.append(f"- {entity.kind if entity.kind in LETTERS else 'ligand'}:")
            lines.append(f"    id: {compact(self.ids(entity))}")
            if entity.kind in LETTERS:
                lines.append(f"    sequence: {self.yaml_scalar(entity.text)}")
            elif entity.kind == "smiles":
                lines.append(f"    smiles: '{entity.text}'")
            else:
                lines.append(
                    f"    ccd: {compact(entity.codes if entity.codes[1:] else entity.codes[0])}"
                )
            if entity.changes:
                slips = ["    Modifications", "    modification", "  modifications"]
                key = self.rng.choice(slips) if self.chance(0.1) else "    modifications"
                changes = [{"position": at, "ccd": code} for at, code in entity.changes]
                lines.append(f"{key}: {compact(changes)}")
            if self.chance(0.08):
                lines.append(f"    {self.rng.choice(['count', 'copies'])}: 3")
        return ".yaml", "\n".join(lines) + self.rng.choice(["\n", "\n", ""])

    def boltz_fasta(self):
        lines = []
        for entity in self.entities(strays=0.3):
            kind = "ccd" if entity.codes else entity.kind
            for name in entity.ids:
                lines += [f">{name}|{kind}", entity.codes[0] if entity.codes else entity.text]
                if self.chance(0.05):
                    lines.append(self.rng.choice(["", "# a note", ";old"]))
        return ".fasta", "\n".join(lines) + "\n"

    def boltz(self):
        return self.boltz_fasta() if self.chance(0.25) else self.boltz_yaml()

    def polymer_fields(self, entity, prefix):
        keys = ("ptmPosition", "ptmType")
        if entity.kind != "protein":
            keys = ("basePosition", "modificationType")
        changes = [{keys[0]: at, keys[1]: prefix + code} for at, code in entity.changes]
        return {"sequence": entity.text} | ({"modifications": changes} if changes else {})

    def server_entry(self, entity, bare_codes):
        if entity.kind in LETTERS:
            key = "proteinChain" if entity.kind == "protein" else entity.kind + "Sequence"
            fields = self.polymer_fields(entity, "CCD_")
        elif entity.kind == "ion":
            key, fields = "ion", {"ion": entity.codes[0]}
        else:
            prefix = "" if not entity.codes or self.chance(bare_codes) else "CCD_"
            key, fields = "ligand", {"ligand": prefix + (entity.text or "_".join(entity.codes))}
        return {key: fields | {"count": len(entity.ids)}}

    def protenix(self):
        entries = [self.server_entry(entity, 0.03) for entity in self.entities(strays=0.02)]
        for entry in entries:
            (fields,) = entry.values()
            if self.chance(0.03):
                fields["glycans"] = [{"residues": "NAG", "position": 1}]
            if "modifications" in fields and self.chance(0.05):
                fields["Modifications"] = fields.pop("modifications")
        return ".json", compact([{"name": "job", "sequences": entries}])

    def alphafold3(self):
        entities = self.entities(strays=0.02)
        job = {"name": "job", "modelSeeds": [1]}
        if self.chance(0.3):
            job["sequences"] = [self.server_entry(entity, 0.5) for entity in entities]
            if self.chance(0.5):
                job |= {"dialect": "alphafoldserver", "version": 1}
            return ".json", compact([job])
        job |= {"dialect": "alphafold3", "version": 2, "sequences": []}
        for entity in entities:
            if entity.kind in LETTERS:
                key, fields = entity.kind, self.polymer_fields(entity, "")
            else:
                key = "ligand"
                fields = {"ccdCodes": entity.codes} if entity.codes else {"smiles": entity.text}
            job["sequences"].append({key: {"id": self.ids(entity)} | fields})
        return ".json", compact(job)

    def job(self, rule):
        """A file's suffix and text."""
        return getattr(self, "boltz" if rule.startswith("boltz") else rule)()


def compact(value):
    return json.dumps(value, separators=(",", ":"))
