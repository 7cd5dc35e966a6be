package repair

import "os"

// takeOwner has nothing to do: a new file inherits its directory's access list.
func takeOwner(*os.File, os.FileInfo) error { return nil }
