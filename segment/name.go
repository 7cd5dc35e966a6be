package segment

import (
	"fmt"
	"strconv"
)

// The extensions of a segment's files.
const (
	LogExt       = ".log"
	IndexExt     = ".index"
	TimeIndexExt = ".timeindex"
	TxnIndexExt  = ".txnindex"
)

const nameDigits = 20

// Name returns the name of a segment's file with the given extension.
func Name(base int64, ext string) string {
	return fmt.Sprintf("%0*d%s", nameDigits, base, ext)
}

// ParseName undoes [Name]. The extension is all that follows the digits, such
// as ".log.deleted".
func ParseName(name string) (base int64, ext string, ok bool) {
	if len(name) <= nameDigits || name[nameDigits] != '.' {
		return 0, "", false
	}
	digits, err := strconv.ParseUint(name[:nameDigits], 10, 63)
	if err != nil {
		return 0, "", false
	}
	return int64(digits), name[nameDigits:], true
}
