package records

import (
	"bytes"
	"encoding/json"
	"testing"
)

func TestPartitionsAreThoseOfJavasHash(t *testing.T) {
	for key, want := range map[string]int32{"orders-service": 17, "my-group": 12, "polygenelubricants": 0, "grüße-😀": 27, "txn-1": 10, "a": 47} {
		if got := PartitionFor(key, 50); got != want {
			t.Errorf("%s: got %d, want %d", key, got, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	some := Assignment{{Index: 1}, {Topic: [16]byte{1}}}
	f.Add(Key{Kind: KindCurrent, Member: "m"}.Encode(), (&Current{Epoch: 3, Assigned: some}).AppendTo(nil))
	f.Add(Key{Kind: KindTarget}.Encode(), (&Target{some}).AppendTo(nil))
	f.Add(Key{Kind: KindMember}.Encode(), (&Member{Topics: []string{"t"}, Regex: new(".*")}).AppendTo(nil))
	f.Add(Key{Kind: KindGroupEpoch, Group: "g"}.Encode(), (&Epoch{1, 2}).AppendTo(nil))
	f.Add(Key{Kind: KindOffset, TopicPartition: TopicPartition{Topic: "t"}}.Encode(), KindOffset.NewValue().AppendTo(nil))
	f.Fuzz(func(t *testing.T, keyBytes, valueBytes []byte) {
		for _, topic := range []string{OffsetsTopic, TransactionsTopic} {
			if text := Explain(topic, keyBytes, valueBytes); text != nil && !json.Valid(text) {
				t.Fatalf("%s", text)
			}
		}
		key, err := DecodeKey(keyBytes)
		if err != nil {
			return
		}
		if again, err := DecodeKey(key.Encode()); err != nil || again != key {
			t.Fatalf("%+v came back as %+v, %v", key, again, err)
		}
		value, again := key.Kind.NewValue(), key.Kind.NewValue()
		if Decode(valueBytes, value) != nil {
			return
		}
		if err := Decode(value.AppendTo(nil), again); err != nil || !bytes.Equal(again.AppendTo(nil), value.AppendTo(nil)) {
			t.Fatalf("%+v came back as %+v, %v", value, again, err)
		}
	})
}
