"""The methods, as PyTorch modules. Importing a method's module here registers it."""

# ruff: noqa: F401
from graphemb.modules import setting
from graphemb.modules.base import EmbeddingModule
from graphemb.modules.registry import METHODS, NODE_METHODS, get_method_class, register
from graphemb.modules.serialization import load
from graphemb.modules.solved import SolvedModule
from graphemb.modules.table_module import TableModule
from graphemb.modules.trainable import TrainableModule
from graphemb.nn.factorization.fastrp import FastRP
from graphemb.nn.factorization.graph_factorization import GraphFactorization
from graphemb.nn.factorization.grarep import GraRep
from graphemb.nn.factorization.hope import HOPE
from graphemb.nn.factorization.laplacian_eigenmaps import LaplacianEigenmaps
from graphemb.nn.factorization.lle import LLE
from graphemb.nn.factorization.netmf import NetMF
from graphemb.nn.factorization.prone import ProNE
from graphemb.nn.factorization.tadw import TADW
from graphemb.nn.graph_level.awe import AWE
from graphemb.nn.graph_level.graph_embedder import GraphEmbedder
from graphemb.nn.graph_level.histogram import AnonymousWalkHistogram
from graphemb.nn.graph_level.readout import Readout
from graphemb.nn.graph_level.virtual_node import VirtualNode
from graphemb.nn.graph_level.weisfeiler_lehman import WeisfeilerLehman
from graphemb.nn.neural.gcn import GCN
from graphemb.nn.neural.labeled import LabeledModule
from graphemb.nn.neural.sdne import SDNE
from graphemb.nn.skipgram.deepwalk import DeepWalk
from graphemb.nn.skipgram.line import LINE
from graphemb.nn.skipgram.metapath2vec import Metapath2vec
from graphemb.nn.skipgram.node2vec import Node2vec
from graphemb.nn.skipgram.pyg_node2vec import Node2Vec

__all__ = ["load", "register", *(name for name in dir() if name[0].isupper() and "_" not in name)]
