"""A random protein with an alignment and a ligand, from which every model's features start."""

import dataclasses

import torch
from torch import Tensor
from torch.nn.functional import one_hot

# Heavy atoms of ARNDCQEGHILKMFPSTWYV. Each residue starts with N, CA, C, O.
_ATOM_COUNTS = (5, 11, 8, 8, 6, 9, 9, 4, 10, 8, 8, 9, 8, 11, 7, 6, 7, 14, 12, 7)
_UNKNOWN = len(_ATOM_COUNTS)  # the residue of a ligand's atom, which is a token


@dataclasses.dataclass(frozen=True)
class Protein:
    residues: Tensor  # [tokens], of 0 to 20
    atom_counts: Tensor  # [tokens]
    first_atoms: Tensor  # [tokens]
    atom_tokens: Tensor  # [atoms], the token of each
    elements: Tensor  # [atoms], atomic numbers
    atom_names: Tensor  # [atoms, 4], characters of 0 to 63
    conformers: Tensor  # [atoms, 3]
    msa: Tensor  # [depth, tokens], with the chain itself first
    deletions: Tensor  # [depth, tokens], scaled to [0, 1)
    backbones: Tensor  # [4, tokens, 3, 3], N, CA and C in each of four templates

    @property
    def tokens(self) -> int:
        return len(self.residues)

    @property
    def atoms(self) -> int:
        return len(self.atom_tokens)

    @property
    def is_ligand(self) -> Tensor:
        """[tokens]"""
        return self.residues == _UNKNOWN

    @property
    def centre_atoms(self) -> Tensor:
        """[tokens], each residue's CA, and each of the ligand's atoms."""
        return self.first_atoms + ~self.is_ligand

    @property
    def bonds(self) -> Tensor:
        """[tokens, tokens]. The ligand is a chain of atoms."""
        index = torch.arange(self.tokens)
        return ((index - index[:, None]).abs() == 1) & self.is_ligand & self.is_ligand[:, None]

    def profile(self, classes: int, first_class: int = 0) -> Tensor:
        """[tokens, classes], the share of each residue in each column of the alignment."""
        columns = self.msa.T + first_class
        counts = torch.zeros(self.tokens, classes).scatter_add(
            1, columns, torch.ones(columns.shape)
        )
        return counts / len(self.msa)

    def chain_features(self) -> dict[str, Tensor]:
        """The features that have one name and one meaning in all the models."""
        return {
            "token_index": torch.arange(self.tokens),
            "residue_index": torch.arange(self.tokens),
            "asym_id": self.is_ligand.long(),
            "entity_id": self.is_ligand.long(),
            "sym_id": torch.zeros(self.tokens, dtype=torch.long),
            "ref_pos": self.conformers,
            "ref_charge": torch.zeros(self.atoms),
            "ref_atom_name_chars": one_hot(self.atom_names, 64),
            "ref_space_uid": self.atom_tokens,
            "has_deletion": (self.deletions > 0).float(),
            "deletion_value": self.deletions,
            "deletion_mean": self.deletions.mean(0),
        }


def random_protein(tokens: int, msa_depth: int, seed: int, ligand_atoms: int = 0) -> Protein:
    torch.manual_seed(seed)
    residues = torch.randperm(tokens) % len(_ATOM_COUNTS)
    residues[tokens - ligand_atoms :] = _UNKNOWN
    atom_counts = torch.tensor((*_ATOM_COUNTS, 1))[residues]
    atom_tokens = torch.repeat_interleave(atom_counts)
    atoms = len(atom_tokens)
    mutations = torch.randint(len(_ATOM_COUNTS), (msa_depth, tokens))
    mutated = torch.rand(msa_depth, tokens) < torch.linspace(0, 0.7, msa_depth)[:, None]
    return Protein(
        residues=residues,
        atom_counts=atom_counts,
        first_atoms=atom_counts.cumsum(0) - atom_counts,
        atom_tokens=atom_tokens,
        elements=torch.randint(6, 9, (atoms,)),
        atom_names=torch.randint(64, (atoms, 4)),
        conformers=1.5 * torch.randn(atoms, 3),
        msa=torch.where(mutated, mutations, residues),
        deletions=torch.rand(msa_depth, tokens) * (torch.rand(msa_depth, tokens) < 0.02),
        backbones=(2.2 * torch.randn(4, tokens, 1, 3)).cumsum(1) + torch.randn(4, tokens, 3, 3),
    )
