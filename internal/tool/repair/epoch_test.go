package repair_test

import (
	"bytes"
	"testing"

	"github.com/kauri/kauri/internal/store/kafkadir"
)

func TestADamagedLeaderEpochIsPutRightIfTheStoredSumAgrees(t *testing.T) {
	const secondBatchsEpoch = 15
	for checkpoint, restored := range map[string]bool{"0\n1\n1 0\n": true, "0\n2\n1 0\n4 7\n": false} {
		d := marked(t, plain())
		d.write(kafkadir.EpochsName, []byte(checkpoint))
		sound := d.read(logName(6))
		d.flip(logName(6), len(batch(6, 1))+secondBatchsEpoch, 0x40)
		want := d.read(logName(6))
		if restored {
			want = sound
		}
		d.expect(keepRest)
		if !bytes.Equal(d.read(logName(6)), want) {
			t.Errorf("with the checkpoint %q, the segment is not as it should be", checkpoint)
		}
	}
}
