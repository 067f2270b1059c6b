"""Whether a script trains on images, and how its processor is set up."""

import memplan
import pytest
from script_samples import script_writer, unresolved

script = pytest.fixture(script_writer)

MODEL = """
from datasets import load_dataset, Audio, Image
NAME = "Qwen/Qwen3-VL-2B-Instruct"
model = transformers.AutoModelForImageTextToText.from_pretrained(NAME, dtype=torch.bfloat16)
args = SFTConfig(max_length=1024, per_device_train_batch_size=1)
"""
PROCESSOR = "processing = transformers.AutoProcessor.from_pretrained(NAME, max_pixels=256 * 32 * 32)\n"
PLAIN_PROCESSOR = "processing = transformers.AutoProcessor.from_pretrained(NAME)\n"
TOKENIZER = "processing = transformers.AutoTokenizer.from_pretrained(NAME)\n"
SCANS = "data = load_dataset('imagefolder', data_dir='scans').cast_column('image', Image())\n"
TRAIN = "SFTTrainer(model, args=args, train_dataset=data, processing_class=processing).train()\n"


@pytest.fixture
def estimate(script):
    return lambda code, **flags: memplan.estimate(script(MODEL + code + TRAIN), gpu="H200", **flags)


def test_a_script_with_images_is_tight_until_their_number_is_given(estimate):
    result = estimate(PROCESSOR + SCANS)
    assert (result.verdict, result.unknown_values) == ("tight", ["images_per_row"])
    assert (result.images.per_row, result.images.tokens) == (1, 256)
    told = estimate(PROCESSOR + SCANS, images_per_row=2, image_size=(320, 640))
    assert (told.verdict, told.images.resized, told.images.tokens) == ("fits", [320, 640], 200)


@pytest.mark.parametrize(
    ("code", "has_images", "verdict"),
    [
        (TOKENIZER + "data = load_dataset('lab/own')\nplot('images')\n", False, "fits"),
        (PLAIN_PROCESSOR + "data = load_dataset('lab/own')\n", False, "tight"),
        (PLAIN_PROCESSOR + "data = load_dataset('trl-lib/Capybara')\n", False, "fits"),
        ("processing = None\ndata = load_dataset('trl-lib/llava-instruct-mix')\n", True, "tight"),
        (PLAIN_PROCESSOR + "data = rows()\ndef collate(rows): return processing(images=rows)\n", True, "tight"),
    ],
    ids=range(5),
)
def test_what_the_code_tells_of_its_data(estimate, code, has_images, verdict):
    result = estimate(code)
    assert (result.images is not None, result.verdict) == (has_images, verdict)


def test_a_size_that_is_set_later_is_not_trusted(estimate):
    result = estimate(PROCESSOR + SCANS + "processing.image_processor.max_pixels = 10**7\n", images_per_row=1)
    assert result.verdict == "tight"
    assert "this change to the processor" in unresolved(result)[0]


def test_a_collator_that_gets_every_column_may_make_images(script):
    def verdict(keeps):
        arguments = f"transformers.TrainingArguments(remove_unused_columns={not keeps}, per_device_train_batch_size=1)"
        code = f"from own import collate\ntransformers.Trainer(model, {arguments}, data_collator=collate).train()\n"
        return memplan.estimate(
            script(MODEL.rpartition("args =")[0] + TOKENIZER + code), gpu="H200", max_length=512
        ).verdict

    assert (verdict(keeps=True), verdict(keeps=False)) == ("tight", "fits")


@pytest.mark.parametrize(
    ("code", "text"),
    [
        (PROCESSOR + "data = [{'type': 'video'}]\n", "video input is not modelled"),
        (PROCESSOR + "data = processing(text=texts, videos=clips())\n", "video input is not modelled"),
        (PROCESSOR + "data = rows().cast_column('speech', Audio())\n", "audio input is not modelled"),
        (SCANS + PLAIN_PROCESSOR.replace("NAME", "NAME, do_pan_and_scan=True"), "cutting an image into crops"),
    ],
    ids=range(4),
)
def test_what_is_refused(estimate, code, text):
    with pytest.raises(memplan.UnsupportedError, match=text):
        estimate(code)
