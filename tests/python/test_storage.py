import base64
import json

import pytest
import torch
from safetensors.torch import save_file

import preamp
from helpers import FORMATS, SQUARE_FORMATS, activations, assert_same_bits, short

# What the first release wrote for the tensor of the test that reads it.
VERSION_1 = """
fCB&k00000dm>+7ZDn*}WMOn+Utc0Rdm?ahWnpb_B03^_Tq1U5a&u{KZd@WdATcZ;Tq1O3ZgX#Pb6g@iAbVUQcU&SmAbVUQW^ZzBVRT#~Iv{&oB5q-AWn3
aUAY3ACcxG@kTp}zWTq0#`Wo>0{bX+1jAY3A4GHo$jA}k<WB5YxKZ*_EBB03;kB5Y}HWnpq$A}k<WB6DM5Y-L|^Z*^{DX>Mm+B03;kB4cG~Y+NENAY3AIa
dlyGWnW@!Z)0n7Tp~IkW?^h|Wqm9lTq0?1c4cyNWn3aUAZB4~b7d?bTq0;;WMOS#a%5a0Iv{&oB4TWBV{2R@Iv_MGAY3A6VQFq$B03;$b!==bAY3A5VQpz
_d0ZkoAY3A5Xmng6EFfGWW?^G=Z*p8BIv{R!Y;1ijAY3AFVRCeHTp~IkTU;V!VRT_!A}k<WB6DM5Y-Mv?A}k<WB6DeHZgX5BT`VA6B4clCb!~2UX>(;<B0
3;@Tq0&~a&2LBTp~Ikdt4%JVQpnxB03;kB5inPa5P*ZEFfGWWo%__Wo~p_B03;kB4sjdF<c@nAY3ABVR>(LbX+1jAY3ABX>Mg<a$F)TAY3AIV_|G%Uvh7C
Ze(e0XIvsWAY3A2Woc|&A}k<WB6D$dVRB_(Vr*|?Yja#8Iv{3YY;$FOEFfGWX>N99a&u)|B03;uVQh0{EFfGWaA9(Eb6g@iAX{7_WMOn+Tp}zWTq1L0VQg
h{Tq0e4eSLi*eJmn(E^}#TZgV0!dm?0Xd2nSSIwDCpA}k_vXkl<=B05_%T`VGGVRT_%Z)Rq5Wpr~QI$JO-G+lixB6luhZ)|mKZg**OWiDi4bYUVodm?0Xd
2nSSIwDm#A}k_vXkl<=B05_%EHPayB4lB7VP9`%W^-k9b0RuhG%Pq>eJmn(E@N+Ob!~2UX>(;Rb7Ns_Wpg4rdm?0Xd2nSSIwDm#A}k_vXkl<=B05_%EHPa
yB4lB7VP9`%W^-k9b0RuhI4m(TU41MfcP?aMbYUVodm?0Xd2nSSIwDm#A}k_vXkl<=B05_!EHYgzB4lB7VP9`%W^-k9b0RuhF)}PMG+lixB6luxV_|G%b0
Ru>B4l)VaAhJoB2_pdEFyDgVQ^(4I$JR;F<mSoWMOn+UvFk+b7gdMB05_!G%PVSU44BZ0sjF31_urReSUrbbPj$
"""


@pytest.mark.parametrize("format", [*FORMATS, *SQUARE_FORMATS], ids=short)
def test_every_format_comes_back(device, format, tmp_path):
    q = preamp.quantize(activations(3, 11, 200, device=device), format)
    preamp.save({"layer.0": q, "again": q}, tmp_path / "q.safetensors")
    loaded = preamp.load(tmp_path / "q.safetensors", device=device)
    assert list(loaded) == ["layer.0", "again"]
    assert (loaded["again"].format, loaded["again"].shape) == (q.format, q.shape)
    assert_same_bits((loaded["layer.0"], loaded["again"].dequantize()), (q, q.dequantize()))


def test_rotations_copies_and_groups_come_back(device, tmp_path):
    x = activations(21, 80, device=device)
    rotation = preamp.Hadamard(signs=torch.randn(80).sign(), gain=0.3, family="quarot", factor=20)
    offsets = torch.tensor([4, 21], dtype=torch.int32, device=device)
    saved = {
        "both": preamp.hadamard(x, rotation, inverse=True, quantize="mxfp4", columnwise=32),
        "own": preamp.quantize(x, "nvfp4", rotate=x[:16, :16], group_offsets=offsets),
    }
    preamp.save(saved, path := tmp_path / "q.safetensors")
    both, own = preamp.load(path, device=device).values()
    assert (both.rotation, both.inverse_rotation) == (saved["both"].rotation, True)
    assert both.columnwise.rotation == preamp.Hadamard(32)
    assert_same_bits((both.columnwise, own.rotation), (saved["both"].columnwise, x[:16, :16]))
    assert_same_bits((own.dequantize(), own.group_offsets), (saved["own"].dequantize(), offsets))


def test_a_file_of_version_1_opens(tmp_path):
    (path := tmp_path / "old.safetensors").write_bytes(base64.b85decode("".join(VERSION_1.split())))
    q = preamp.load(path)["w"]
    assert (q.format, q.rotation) == (preamp.Format("mxfp4", layout="linear"), preamp.Hadamard(4, signs=[1, -1, 1, 1]))
    assert q.dequantize().tolist() == [[1.0, 3.0, -2.0, 0.0]]
    assert q.columnwise.dequantize().tolist() == [[1.0, 0.0], [3.0, 0.0], [-2.0, 0.0], [0.0, 0.0]]


def test_other_files_are_refused_by_name(tmp_path):
    path = tmp_path / "q.safetensors"
    for metadata, cause in [(None, "no 'preamp'"), ({"preamp": json.dumps({"version": 2})}, "format version 2")]:
        save_file({"x": torch.ones(1)}, path, metadata)
        with pytest.raises(
            ValueError, match=f"q.safetensors must be a file that preamp.save wrote, but it has {cause}"
        ):
            preamp.load(path)
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(ValueError, match=r"q\.safetensors must be"):
        preamp.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    q = preamp.quantize(torch.ones(2, 32), "mxfp8", columnwise=True)
    preamp.save({"q": q}, path := tmp_path / "q.safetensors")
    for bad in ({"q": q, "q.columnwise": q}, {"q": q.data}):
        with pytest.raises((TypeError, ValueError), match="'q"):
            preamp.save(bad, path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same_bits(preamp.load(path)["q"], q)
