package bubble_test

import (
	"testing"
	"testing/synctest"

	"github.com/kauri/kauri/internal/store/bubble"
)

func TestOnlyABubbleIsTakenForOne(t *testing.T) {
	if bubble.Inside() {
		t.Error("a plain test is taken for a bubble")
	}
	synctest.Test(t, func(t *testing.T) {
		if !bubble.Inside() {
			t.Error("a bubble is not recognised")
		}
	})
}
