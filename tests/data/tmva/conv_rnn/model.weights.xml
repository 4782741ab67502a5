<?xml version="1.0"?>
<MethodSetup Method="DL::DL">
  <GeneralInfo>
    <Info name="TMVA Release" value="4.2.1 [262657]"/>
    <Info name="ROOT Release" value="6.40/00 [403456]"/>
    <Info name="Creator" value="anonymous"/>
    <Info name="Date" value="Fri Dec 25 14:32:08 2026"/>
    <Info name="Host" value="unknown"/>
    <Info name="Dir" value="."/>
    <Info name="Training events" value="300"/>
    <Info name="TrainingTime" value="1.93109512e-02"/>
    <Info name="AnalysisType" value="Classification"/>
  </GeneralInfo>
  <Options>
    <Option name="V" modified="Yes">False</Option>
    <Option name="VerbosityLevel" modified="No">Default</Option>
    <Option name="VarTransform" modified="No">None</Option>
    <Option name="H" modified="Yes">False</Option>
    <Option name="CreateMVAPdfs" modified="No">False</Option>
    <Option name="IgnoreNegWeightsInTraining" modified="No">False</Option>
    <Option name="InputLayout" modified="Yes">2|1|5</Option>
    <Option name="BatchLayout" modified="No">0|0|0</Option>
    <Option name="Layout" modified="Yes">CONV|4|1|3|1|1|0|0|TANH,RNN|5|3|4|0|1,RESHAPE|FLAT,DENSE|4|TANH,DENSE|0|LINEAR</Option>
    <Option name="ErrorStrategy" modified="No">CROSSENTROPY</Option>
    <Option name="WeightInitialization" modified="No">XAVIER</Option>
    <Option name="RandomSeed" modified="Yes">3</Option>
    <Option name="ValidationSize" modified="No">20%</Option>
    <Option name="Architecture" modified="Yes">CPU</Option>
    <Option name="TrainingStrategy" modified="Yes">LearningRate=1e-2,BatchSize=20,MaxEpochs=4,TestRepetitions=1</Option>
  </Options>
  <Variables NVar="10">
    <Variable VarIndex="0" Expression="x0" Label="x0" Title="x0" Unit="" Internal="x0" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="1" Expression="x1" Label="x1" Title="x1" Unit="" Internal="x1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="2" Expression="x2" Label="x2" Title="x2" Unit="" Internal="x2" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="3" Expression="x3" Label="x3" Title="x3" Unit="" Internal="x3" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="4" Expression="x4" Label="x4" Title="x4" Unit="" Internal="x4" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="5" Expression="x5" Label="x5" Title="x5" Unit="" Internal="x5" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="6" Expression="x6" Label="x6" Title="x6" Unit="" Internal="x6" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="7" Expression="x7" Label="x7" Title="x7" Unit="" Internal="x7" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="8" Expression="x8" Label="x8" Title="x8" Unit="" Internal="x8" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
    <Variable VarIndex="9" Expression="x9" Label="x9" Title="x9" Unit="" Internal="x9" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Variables>
  <Spectators NSpec="1">
    <Spectator SpecIndex="0" Expression="t0+t1" Label="t0+t1" Title="t0+t1" Unit="" Internal="t0_P_t1" Type="F" Min="3.40282347e+38" Max="-3.40282347e+38"/>
  </Spectators>
  <Classes NClass="2">
    <Class Name="Signal" Index="0"/>
    <Class Name="Background" Index="1"/>
  </Classes>
  <Transformations NTransformations="0"/>
  <MVAPdfs/>
  <Weights NetDepth="5" InputDepth="2" InputHeight="1" InputWidth="5" BatchSize="1" BatchDepth="20" BatchHeight="2" BatchWidth="5" LossFunction="C" Initialization="X" Regularization="0" OutputFunction="S" WeightDecay="0.0000000000000000e+00">
    <ConvLayer Depth="4" FilterHeight="1" FilterWidth="3" StrideRows="1" StrideCols="1" PaddingHeight="0" PaddingWidth="0" ActivationFunction="3">
      <Weights Rows="4" Columns="6">
        -7.989394665e-01  -8.387255669e-01  -4.119106531e-01  -1.113996863e+00  2.908150852e-01  7.400435209e-01  9.843921661e-01  1.077123880e+00  -6.438835859e-01  2.617362700e-02  -1.187336802e+00  -1.813054681e-01  -2.426912934e-01  -1.268300653e+00  1.363861203e+00  1.275514960e+00  -1.074103788e-01  4.423083365e-02  3.441478014e-01  -7.744788527e-01  1.121824861e+00  -2.947186828e-01  -7.806306481e-01  -3.291767836e-01  
      </Weights>
      <Biases Rows="4" Columns="1">
        3.568738699e-02  1.359212846e-01  9.699670598e-03  -5.316158757e-02  
      </Biases>
    </ConvLayer>
    <RNNLayer StateSize="5" InputSize="3" TimeSteps="4" RememberState="0" ReturnSequence="1">
      <InputWeights Rows="5" Columns="3">
        -2.064825296e-01  -5.618971959e-02  1.289598942e+00  -7.341855168e-01  9.281802177e-02  5.400593877e-01  -1.391601801e+00  2.860600352e-01  -1.271805048e+00  -1.719737500e-01  -3.581153750e-01  7.345525622e-01  -7.197868228e-01  1.091867208e+00  3.172434866e-01  
      </InputWeights>
      <StateWeights Rows="5" Columns="5">
        1.007333159e+00  -6.582046151e-01  1.130052447e+00  -2.418531775e-01  -1.016329169e+00  2.292339951e-01  -1.122450605e-01  9.652125090e-02  -5.123977661e-01  4.436341822e-01  3.376883566e-01  -7.661159635e-01  -3.825851381e-01  4.564234018e-01  -8.190761209e-01  1.412529111e+00  -3.261856139e-01  1.203584671e+00  1.164889336e+00  -1.392328620e+00  1.204517633e-01  1.871644109e-01  2.360157222e-01  -2.616126835e-01  1.398544669e+00  
      </StateWeights>
      <Biases Rows="5" Columns="1">
        6.648462266e-02  -2.637023851e-02  7.189728320e-02  3.273414820e-02  -9.656751901e-02  
      </Biases>
    </RNNLayer>
    <ReshapeLayer Depth="1" Height="1" Width="20" Flattening="1"/>
    <DenseLayer Width="4" ActivationFunction="3">
      <Weights Rows="4" Columns="20">
        1.193035319e-01  -1.887089908e-01  -5.081324577e-01  4.248074591e-01  8.208353519e-01  -8.382538557e-01  -5.423920155e-01  5.429351330e-01  1.939706802e-01  4.935971200e-01  6.392134726e-02  8.807740211e-01  3.375618160e-01  3.243209124e-01  -1.173390225e-01  4.607850909e-01  -4.367688596e-01  2.353004813e-01  3.643417656e-01  -6.806238294e-01  -1.925967634e-01  -4.798586667e-01  5.683053732e-01  -7.724099159e-01  -8.400166631e-01  2.325846255e-01  3.516491055e-01  -1.862559915e-01  -2.618102431e-01  3.272650018e-02  4.639287889e-01  1.767131686e-01  9.121834487e-02  -2.862852216e-01  8.029560000e-02  2.039423436e-01  4.709375501e-01  -2.048409283e-01  3.148202300e-01  -4.513163865e-01  -1.276893765e-01  1.026508957e-01  -1.887655705e-01  -7.891994119e-01  -1.223978922e-01  5.745135546e-01  7.936986089e-01  -5.971152335e-02  -2.164395005e-01  1.098319069e-01  9.052277207e-01  -1.038387418e-01  -2.483927310e-01  -3.102254272e-01  3.960989416e-01  3.841951489e-01  4.903061390e-01  6.235188246e-01  -4.820049405e-01  -2.168475091e-01  4.418076202e-02  -1.012496725e-01  7.788857818e-02  -3.174776137e-01  -3.856247663e-01  -2.535704374e-01  -8.857330680e-02  6.633530259e-01  -3.593844548e-02  -4.253526330e-01  1.953326017e-01  4.134424925e-01  -7.182385772e-02  2.910547554e-01  5.542774796e-01  -1.160304025e-01  -1.547761708e-01  -1.713957042e-01  4.332581758e-01  2.287402153e-01  
      </Weights>
      <Biases Rows="4" Columns="1">
        7.352864742e-02  6.094531342e-02  2.374301478e-02  5.974025279e-02  
      </Biases>
    </DenseLayer>
    <DenseLayer Width="1" ActivationFunction="0">
      <Weights Rows="1" Columns="4">
        4.199864864e-01  5.813891888e-01  1.164693117e+00  -1.179292440e+00  
      </Weights>
      <Biases Rows="1" Columns="1">
        1.768955402e-02  
      </Biases>
    </DenseLayer>
  </Weights>
</MethodSetup>
