"""The ops agree with the cases recorded from TensorFlow."""

import pytest
from golden.cases import read_cases
from golden.run import failures

# Recording the cases again must lose none of these. Other ops need not have any.
RECORDED_OPS = """
    Assign AssignAdd AssignSub Gather GatherV2 GatherNd SparseSegmentSum SparseSegmentMean
    SparseSegmentSqrtN ScatterUpdate ScatterAdd ScatterSub ScatterMul ScatterDiv ScatterMin
    ScatterMax ScatterNdUpdate ScatterNdAdd ScatterNdSub StridedSlice StridedSliceAssign
    ApplyGradientDescent SparseApplyGradientDescent ApplyMomentum SparseApplyMomentum
    ApplyAdagrad SparseApplyAdagrad ApplyAdagradV2 SparseApplyAdagradV2 ApplyRMSProp
    SparseApplyRMSProp ApplyAdam SparseApplyAdam ApplyFtrl SparseApplyFtrl MatrixDiag
    MatrixDiagPart MatrixSetDiag MatrixDiagV3 MatrixDiagPartV3 MatrixSetDiagV3
    TensorListScatterV2 TensorListScatterIntoExistingList TensorListGather TensorListStack
    TensorListFromTensor TensorListReserve TensorListGetItem TensorListSetItem
    TensorListPushBack TensorListPopBack TensorListLength
"""


@pytest.fixture(scope="module")
def cases():
    return read_cases()


@pytest.mark.parametrize("batched", [False, True], ids=["alone", "batched"])
def test_ops_agree_with_tensorflow(wire_client, cases, batched):
    assert list(failures(wire_client, cases, batched)) == []


def test_the_recorded_ops_have_cases(cases):
    assert {case["op"] for case in cases if "outputs" in case} >= set(RECORDED_OPS.split())
